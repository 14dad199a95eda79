file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(gw_common STATIC ${sources})
target_link_libraries(gw_common PUBLIC PkgConfig::VERBS PkgConfig::CRYPTO Threads::Threads m
                                       ${CMAKE_DL_LIBS})
# Placement hashes inline, so that trainers do not need the xxHash library. hwloc is loaded at run
# time, and only on a host with several NICs or NUMA nodes.
target_include_directories(gw_common PRIVATE ${XXHASH_INCLUDE_DIRS} ${HWLOC_INCLUDE_DIRS})

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|amd64|AMD64)$")
  set_source_files_properties(math/convert_vec.c PROPERTIES COMPILE_OPTIONS "-mavx2;-mf16c")
endif()
