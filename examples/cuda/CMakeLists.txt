find_program(GW_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin
             DOC "The compiler for the CUDA example")
if(NOT GW_NVCC OR GW_SANITIZE)
  return()
endif()

# nvcc is called by hand, so that the project's C flags stay away from it. The driver compiles its
# PTX for whatever GPU there is.
set(program ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/cuda_regression)
set(library_dir $<TARGET_FILE_DIR:gradwire>)
add_custom_command(OUTPUT ${program} DEPENDS regression.cu gradwire VERBATIM
  COMMAND ${GW_NVCC} -O2 ${CMAKE_CURRENT_SOURCE_DIR}/regression.cu -o ${program}
          -I${PROJECT_SOURCE_DIR}/client/include -I${PROJECT_SOURCE_DIR}/common/include
          -L${library_dir} -lgradwire -Xlinker -rpath=${library_dir})
add_custom_target(cuda_regression ALL DEPENDS ${program})
