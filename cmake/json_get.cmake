# Prints one value of a JSON file, for scripts on machines that have nothing but CMake:
#   cmake -DFILE=result.json -DKEY=gpu.kernel_gbps -P json_get.cmake
file(READ ${FILE} text)
string(REPLACE "." ";" path ${KEY})
string(JSON value ERROR_VARIABLE missing GET "${text}" ${path})
if(NOT missing)
  execute_process(COMMAND ${CMAKE_COMMAND} -E echo "${value}")
endif()
