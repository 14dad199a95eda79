file(GLOB sources CONFIGURE_DEPENDS *.c fabric/*.c step/*.c)
add_library(gw_perf STATIC ${sources})
target_include_directories(gw_perf PRIVATE ${PROJECT_SOURCE_DIR}/client/include)
target_link_libraries(gw_perf PUBLIC gw_server gw_rules gw_client gw_common PkgConfig::JANSSON)
