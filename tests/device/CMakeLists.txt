# Each fake driver has a directory of its own, for LD_LIBRARY_PATH.
function(add_fake_driver name file source)
  add_library(fake_${name} MODULE fake/${source} fake/controls.c fake/memory.c fake/streams.c)
  set_target_properties(fake_${name} PROPERTIES PREFIX "" SUFFIX "" OUTPUT_NAME ${file}
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fake/${name})
  target_link_options(fake_${name} PRIVATE LINKER:-soname,${file} LINKER:-Bsymbolic LINKER:-z,nodelete)
  target_link_libraries(fake_${name} PRIVATE Threads::Threads)
endfunction()

add_fake_driver(cuda libcuda.so.1 cuda.c)
add_fake_driver(ascend libacl_rt.so ascend.c)
add_fake_driver(old_ascend libascendcl.so ascend.c)
target_compile_definitions(fake_old_ascend PRIVATE FAKE_OLD)

file(GLOB sources CONFIGURE_DEPENDS trainer/*.c)
add_executable(device_trainer ${sources})
target_link_libraries(device_trainer PRIVATE gradwire Threads::Threads ${CMAKE_DL_LIBS})

if(TARGET gw_cuda_check)
  add_library(device_cuda_check OBJECT check_cuda.c)
  target_include_directories(device_cuda_check SYSTEM PRIVATE ${GW_CUDA_INCLUDE_DIR})
endif()
