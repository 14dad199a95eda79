add_subdirectory(optim)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS store/*.c checkpoint/*.c engine/*.c metastore/*.c
     coordinator/*.c runtime/*.c)
list(FILTER sources EXCLUDE REGEX "/metastore/web_[a-z]*\\.c$")
add_library(gw_server STATIC ${sources})
target_link_libraries(gw_server PUBLIC gw_optim gw_common PkgConfig::JEMALLOC PkgConfig::JANSSON
                                       PkgConfig::XXHASH)

pkg_check_modules(CURL libcurl>=7.61)
if(CURL_FOUND)
  target_sources(gw_server PRIVATE metastore/web_curl.c)
  target_include_directories(gw_server SYSTEM PRIVATE ${CURL_INCLUDE_DIRS})
  set_source_files_properties(metastore/web_curl.c PROPERTIES
                              COMPILE_DEFINITIONS GW_CURL_DIRECTORY="${CURL_LIBDIR}")
else()
  message(STATUS "Without libcurl, gradwire will not use etcd")
  target_sources(gw_server PRIVATE metastore/web_absent.c)
endif()
