# `cmake --build build --target tests` builds these, and ctest runs them.
add_custom_target(tests)
add_library(test_support STATIC support.c launch.c jobs.c samples.c rig.c)
target_link_libraries(test_support PUBLIC trainmem_core PkgConfig::CMOCKA)
target_compile_definitions(test_support PUBLIC
  SOURCE_DIR="${PROJECT_SOURCE_DIR}" BUILD_DIR="${PROJECT_BINARY_DIR}"
  MPIRUN="${MPIEXEC_EXECUTABLE}" CMAKE="${CMAKE_COMMAND}")
target_compile_options(test_support PUBLIC -Wno-unused-parameter) # cmocka gives every test one
add_dependencies(tests trainmem)

# unit/ tests call the library; runs/ tests start the program, with real ranks.
foreach(kind unit runs)
  file(GLOB files CONFIGURE_DEPENDS ${kind}/*.c)
  foreach(file IN LISTS files)
    get_filename_component(name ${file} NAME_WE)
    add_executable(${kind}_${name} ${file})
    target_link_libraries(${kind}_${name} PRIVATE test_support)
    add_dependencies(tests ${kind}_${name})
    add_test(NAME ${kind}/${name} COMMAND ${kind}_${name})
    set_tests_properties(${kind}/${name} PROPERTIES TIMEOUT 600 LABELS ${kind} SKIP_RETURN_CODE 77)
  endforeach()
endforeach()
# It compares hosts' speeds, which another test's load would skew.
set_tests_properties(runs/cluster PROPERTIES RUN_SERIAL ON)

add_test(NAME includes COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/includes.sh ${PROJECT_SOURCE_DIR})
set_tests_properties(includes PROPERTIES TIMEOUT 60 LABELS unit)
