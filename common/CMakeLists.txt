file(GLOB sources CONFIGURE_DEPENDS *.c transport/*.c)
add_library(gw_common STATIC ${sources})
target_link_libraries(gw_common PUBLIC PkgConfig::VERBS PkgConfig::CRYPTO Threads::Threads m)
# Placement hashes inline, so that trainers do not need the xxHash library.
target_include_directories(gw_common PRIVATE ${XXHASH_INCLUDE_DIRS})
