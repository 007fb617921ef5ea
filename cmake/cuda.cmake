# The GPU's side of the program, if the CUDA toolkit and NCCL are here.
#
#   gpu_calls     our calls to them, which need only their headers, and which the tests also link
#                 to doubles
#   gpu_code      what nvcc compiles, unless TRAINMEM_CUDA is off
#
# A program without them takes the *_absent.c files from trainmem_memory and trainmem_comm.
if(NOT CMAKE_CROSSCOMPILING)
  find_package(CUDAToolkit 12.0 QUIET)
endif()
if(CUDAToolkit_FOUND)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ENV NCCL_HOME PATH_SUFFIXES include)
  find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2
    HINTS ${CUDAToolkit_LIBRARY_DIR} ENV NCCL_HOME PATH_SUFFIXES lib)
endif()

if(CUDAToolkit_FOUND AND NCCL_INCLUDE_DIR AND NCCL_LIBRARY)
  add_library(gpu_calls OBJECT EXCLUDE_FROM_ALL memory/device/gpu_runtime_cuda.c comm/transport/transport_nccl_cuda.c)
  target_include_directories(gpu_calls SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS} ${NCCL_INCLUDE_DIR})
endif()

if(TARGET gpu_calls AND TRAINMEM_CUDA)
  if(NOT CMAKE_CUDA_COMPILER)
    set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
  endif()
  if(NOT CMAKE_CUDA_ARCHITECTURES)
    set(CMAKE_CUDA_ARCHITECTURES 80-real 90) # later GPUs compile the second's PTX
  endif()
  set(CMAKE_CUDA_STANDARD 17)
  enable_language(CUDA)
  file(GLOB kernel_sources CONFIGURE_DEPENDS memory/device/*.cu)
  add_library(gpu_code OBJECT ${kernel_sources})
  # As on the processor, no product may be fused with a sum.
  target_compile_options(gpu_code PRIVATE --fmad=false --threads=2 -Xptxas=--warn-on-spills
    -Xcompiler=-Wall,-Wextra)
  if(TRAINMEM_WERROR)
    target_compile_options(gpu_code PRIVATE --Werror=all-warnings -Xptxas=--warning-as-error)
  endif()
  message(STATUS "GPUs: CUDA ${CUDAToolkit_VERSION} and ${NCCL_LIBRARY}")
else()
  message(STATUS "GPUs: none; device=cuda needs TRAINMEM_CUDA, CUDA 12 or later, and NCCL")
endif()

function(link_cuda target)
  if(TARGET gpu_code)
    target_link_libraries(${target} PRIVATE gpu_calls gpu_code CUDA::cudart_static ${NCCL_LIBRARY})
  endif()
endfunction()
