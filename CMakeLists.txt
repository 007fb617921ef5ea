cmake_minimum_required(VERSION 3.20)
project(trainmem VERSION 0.2.0 LANGUAGES C)

option(TRAINMEM_WERROR "Treat warnings as errors" OFF)
option(TRAINMEM_CUDA "Build for GPUs too, if the CUDA toolkit and NCCL are found" ON)
option(TRAINMEM_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# The installed program keeps using the MPI and libraries that it was built with.
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
include(GNUInstallDirs)

# The mpicc on PATH decides which MPI is used, and mpirun is taken from beside it.
find_program(MPI_C_COMPILER mpicc NO_CMAKE_PATH NO_CMAKE_ENVIRONMENT_PATH)
get_filename_component(mpi_bin "${MPI_C_COMPILER}" DIRECTORY)
find_program(MPIEXEC_EXECUTABLE mpirun HINTS "${mpi_bin}" NO_CMAKE_PATH NO_CMAKE_ENVIRONMENT_PATH)
find_package(MPI REQUIRED COMPONENTS C)
find_package(PkgConfig REQUIRED)
pkg_check_modules(LIBS REQUIRED IMPORTED_TARGET
  openblas libuv hwloc>=2.0 libisal libxxhash>=0.8 yaml-0.1 jansson>=2.14)

add_compile_definitions(_GNU_SOURCE _FILE_OFFSET_BITS=64 TRAINMEM_VERSION="${PROJECT_VERSION}")
# Digests rely on every floating-point operation being rounded as written, so nothing may be fused.
# The other two flags only let loops with square roots and comparisons be vectorised.
set(c_flags -ffp-contract=off -fno-math-errno -fno-trapping-math
  -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla -Wformat=2)
if(TRAINMEM_WERROR)
  list(APPEND c_flags -Werror)
endif()
if(TRAINMEM_SANITIZE)
  set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
  list(APPEND c_flags ${sanitizers} -fno-omit-frame-pointer)
  add_link_options(${sanitizers})
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C>:${c_flags}>")
include_directories(${PROJECT_SOURCE_DIR})

include(cmake/layers.cmake)

# Each folder is one library, and may use only those before it.
add_layer(base PkgConfig::LIBS m ${CMAKE_DL_LIBS})
add_layer(memory trainmem_base)
add_layer(comm trainmem_memory MPI::MPI_C)
add_layer(workload trainmem_comm)
add_layer(fault trainmem_workload)
add_layer(report trainmem_fault)
add_layer(run trainmem_report)
add_layer(tools trainmem_run)
add_layer(cli trainmem_tools)

file(GLOB_RECURSE configs CONFIGURE_DEPENDS configs/*.yaml configs/*.json)
add_custom_command(OUTPUT builtin_texts.c
  COMMAND ${CMAKE_COMMAND} -DCONFIGS=${PROJECT_SOURCE_DIR}/configs -DOUTPUT=builtin_texts.c
          -P ${PROJECT_SOURCE_DIR}/cmake/builtin_files.cmake
  DEPENDS ${configs} cmake/builtin_files.cmake VERBATIM)
target_sources(trainmem_base PRIVATE builtin_texts.c)

# glibc has iconv, but conda-forge's iconv.h hides glibc's and needs its own library.
find_library(ICONV_LIBRARY iconv HINTS "${mpi_bin}/../lib" ${LIBS_LIBRARY_DIRS} NO_SYSTEM_ENVIRONMENT_PATH)
if(ICONV_LIBRARY)
  target_link_libraries(trainmem_base PUBLIC ${ICONV_LIBRARY})
endif()
set_source_files_properties(run/launch/mpirun.c PROPERTIES
  COMPILE_DEFINITIONS TRAINMEM_BUILD_MPIRUN="${MPIEXEC_EXECUTABLE}")

include(cmake/cuda.cmake)

add_executable(trainmem cli/main.c)
target_link_libraries(trainmem PRIVATE trainmem_cli)
link_cuda(trainmem)
include(cmake/package.cmake)

add_executable(code_speed EXCLUDE_FROM_ALL experiments/code_speed.c)
target_link_libraries(code_speed PRIVATE trainmem_workload)

pkg_check_modules(CMOCKA IMPORTED_TARGET cmocka)
if(CMOCKA_FOUND)
  enable_testing()
  add_subdirectory(tests EXCLUDE_FROM_ALL)
endif()
