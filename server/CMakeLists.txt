add_subdirectory(rules)

file(GLOB sources CONFIGURE_DEPENDS *.c engine/*.c store/*.c membership/*.c checkpoint/*.c)
add_library(gw_server STATIC ${sources})
target_link_libraries(gw_server PUBLIC gw_rules gw_common PkgConfig::JEMALLOC PkgConfig::JANSSON
                                       PkgConfig::XXHASH)
