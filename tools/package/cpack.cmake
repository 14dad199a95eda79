# The .deb and the tarball. docs/install.md says how to make and use them.
install(FILES CHANGELOG.md LICENSE README.md tools/package/copyright TYPE DOC)
install(DIRECTORY docs TYPE DOC)

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_VENDOR "The gradwire project")
set(CPACK_PACKAGE_CONTACT ${CPACK_PACKAGE_VENDOR})
set(CPACK_PACKAGE_FILE_NAME gradwire-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "RDMA-native parameter server")
set(CPACK_PACKAGE_DESCRIPTION
"Servers keep a model's parameters in registered memory and run the optimizer.
Trainers push gradients to them and pull the result, over RDMA, shared memory
or TCP. This package has the gradwire command, the C library and its headers.")
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/stage.cmake)
set(CPACK_GW_FAULTS ${GW_FAULTS})
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ
                                                GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_COMPRESSION_TYPE xz)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# These are loaded at run time, so shlibdeps does not see them.
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "ibverbs-providers, libhwloc15, libmicrohttpd12, libcurl4")
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

# CPack's own scripts would call ldconfig, which Debian leaves to a trigger.
set(control ${PROJECT_BINARY_DIR}/control)
file(WRITE ${control}/postinst "#!/bin/sh\nset -e\n")
file(WRITE ${control}/postrm "#!/bin/sh\nset -e\n")
file(WRITE ${control}/triggers "activate-noawait ldconfig\n")
file(WRITE ${control}/shlibs "libgradwire 0 gradwire (>= ${PROJECT_VERSION})\n")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${control}/postinst ${control}/postrm ${control}/triggers
                                       ${control}/shlibs)

include(CPack)
