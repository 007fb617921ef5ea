# add_layer(FOLDER LIBRARY...) makes the library trainmem_FOLDER from all the C files under FOLDER.
#
# A file named *_isa.c is compiled once for each instruction set, and memory/isa.h picks one at run
# time. Files named *_cuda.c are left to cuda.cmake.

if(NOT TRAINMEM_SANITIZE) # unrolled loops take minutes to instrument
  set(unroll -funroll-loops)
endif()
set(isas scalar)
set(scalar_flags -fno-tree-vectorize)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND isas avx2 avx512bw avx512)
  set(avx2_flags -mavx2 -mpclmul ${unroll})
  set(avx512bw_flags -mavx512bw -mavx512dq -mavx512vl -mpclmul ${unroll})
  if(TRAINMEM_SANITIZE) # it shares nearly all its source with avx2, and is slow to instrument
    list(APPEND avx512bw_flags -fno-sanitize=all)
  endif()
  set(avx512_flags -mavx512bw -mavx512dq -mavx512vl -mavx512vbmi -mgfni -mvpclmulqdq ${unroll})
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  list(APPEND isas neon)
  set(neon_flags -march=armv8-a+crc ${unroll})
endif()

function(add_layer folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.c)
  set(isa_sources ${sources})
  list(FILTER isa_sources INCLUDE REGEX "_isa\\.c$")
  list(FILTER sources EXCLUDE REGEX "(_isa|_cuda|cli/main)\\.c$")
  add_library(trainmem_${folder} STATIC ${sources})
  target_link_libraries(trainmem_${folder} PUBLIC ${ARGN})
  if(NOT isa_sources)
    return()
  endif()
  foreach(isa IN LISTS isas)
    add_library(${folder}_${isa} OBJECT ${isa_sources})
    target_compile_definitions(${folder}_${isa} PRIVATE ISA_SUFFIX=${isa} ISA_IS_${isa})
    target_compile_options(${folder}_${isa} PRIVATE ${${isa}_flags})
    target_sources(trainmem_${folder} PRIVATE $<TARGET_OBJECTS:${folder}_${isa}>)
  endforeach()
endfunction()
