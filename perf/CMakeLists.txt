file(GLOB sources CONFIGURE_DEPENDS *.c support/*.c fabric/*.c step/*.c kernels/*.c
     recovery/*.c)
add_library(gw_perf STATIC ${sources})
target_include_directories(gw_perf PRIVATE ${PROJECT_SOURCE_DIR}/client/include)
target_link_libraries(gw_perf PUBLIC gw_server gw_optim gw_client gw_common PkgConfig::JANSSON)

if(GW_PYTHON_PACKAGE AND NOT SKBUILD)
  add_executable(python_overhead_trainer python/trainer.c step/models.c)
  target_include_directories(python_overhead_trainer PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(python_overhead_trainer PRIVATE gradwire)
endif()
