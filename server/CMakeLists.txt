add_subdirectory(rules)

file(GLOB sources CONFIGURE_DEPENDS *.c engine/*.c store/*.c membership/*.c checkpoint/*.c
     keeper/*.c)
list(FILTER sources EXCLUDE REGEX "/keeper/web_[a-z]*\\.c$")
add_library(gw_server STATIC ${sources})
target_link_libraries(gw_server PUBLIC gw_rules gw_common PkgConfig::JEMALLOC PkgConfig::JANSSON
                                       PkgConfig::XXHASH)

pkg_check_modules(CURL libcurl>=7.61)
if(CURL_FOUND)
  target_sources(gw_server PRIVATE keeper/web_curl.c)
  target_include_directories(gw_server SYSTEM PRIVATE ${CURL_INCLUDE_DIRS})
  set_source_files_properties(keeper/web_curl.c PROPERTIES
                              COMPILE_DEFINITIONS GW_CURL_DIRECTORY="${CURL_LIBDIR}")
else()
  message(STATUS "Without libcurl, gradwire will not use etcd")
  target_sources(gw_server PRIVATE keeper/web_absent.c)
endif()
