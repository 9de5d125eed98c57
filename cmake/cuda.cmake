# Adds the CUDA driver to the library. nvcc is run directly: CMake's own support needs 3.25.2 for C++20, and does not
# know the layout of the toolkit that NVIDIA publishes on PyPI.
find_program(BATCHTREE_NVCC nvcc HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES bin REQUIRED)
set(BATCHTREE_CUDA_ARCH "sm_75;sm_80;sm_90" CACHE STRING
    "The GPUs to make machine code for, or one value for nvcc's -arch. Newer ones compile the code at first use.")

execute_process(COMMAND ${BATCHTREE_NVCC} --version OUTPUT_VARIABLE nvcc_banner COMMAND_ERROR_IS_FATAL ANY)
if(nvcc_banner MATCHES "release ([0-9.]+)" AND CMAKE_MATCH_1 VERSION_LESS 12.8)
  message(FATAL_ERROR "BATCHTREE_CUDA needs CUDA 12.8 or later, but ${BATCHTREE_NVCC} is of ${CMAKE_MATCH_1}")
endif()

set(cuda_folder ${PROJECT_SOURCE_DIR}/src/backends/cuda)
execute_process(COMMAND ${BATCHTREE_NVCC} --dryrun -c ${cuda_folder}/runtime_driver.cu ERROR_VARIABLE nvcc_steps
                COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCH "#\\$ TOP=([^\n]*)" toolkit_line "${nvcc_steps}")
find_library(BATCHTREE_CUDART cudart_static HINTS ${CMAKE_MATCH_1} PATH_SUFFIXES lib64 lib REQUIRED)

set(cuda_archs ${BATCHTREE_CUDA_ARCH})
set(cuda_arch_flags -arch=${cuda_archs})
if(cuda_archs MATCHES ";")
  # All are assembled from the oldest's PTX, so the source is compiled once.
  list(SORT cuda_archs COMPARE NATURAL)
  list(GET cuda_archs 0 oldest_arch)
  string(REPLACE sm_ compute_ oldest_arch ${oldest_arch})
  list(JOIN cuda_archs "," cuda_codes)
  set(cuda_arch_flags -arch=${oldest_arch} -code=${cuda_codes},${oldest_arch})
endif()

list(JOIN batchtree_warnings "," host_warnings)
foreach(name runtime_driver tile_kernel)
  set(cuda_object ${PROJECT_BINARY_DIR}/${name}.o)
  # Fused multiply-add is off, as on the CPU.
  add_custom_command(
    OUTPUT ${cuda_object}
    COMMAND ${BATCHTREE_NVCC} -ccbin ${CMAKE_CXX_COMPILER} -std=c++20 -O2 ${cuda_arch_flags} --fmad=false
            --expt-relaxed-constexpr -Xcompiler=-fPIC,-fvisibility=hidden,${host_warnings}
            $<$<BOOL:${CMAKE_COMPILE_WARNING_AS_ERROR}>:--Werror=all-warnings>
            -I${PROJECT_SOURCE_DIR}/include -I${PROJECT_SOURCE_DIR}/src -MD -MF ${cuda_object}.d
            -c ${cuda_folder}/${name}.cu -o ${cuda_object}
    DEPENDS ${cuda_folder}/${name}.cu
    DEPFILE ${cuda_object}.d
    COMMAND_EXPAND_LISTS VERBATIM)
  target_sources(batchtree PRIVATE ${cuda_object})
endforeach()

# The static runtime loads the driver at its first call, so the library works on a machine that has none.
target_link_libraries(batchtree PRIVATE ${BATCHTREE_CUDART} ${CMAKE_DL_LIBS} rt)
set_property(SOURCE src/tensor/backends.cpp APPEND PROPERTY COMPILE_DEFINITIONS BATCHTREE_CUDA)
