file(GLOB_RECURSE sources CONFIGURE_DEPENDS core/*.c device/*.c runtime/*.c api/*.c)
list(FILTER sources EXCLUDE REGEX "/device/check/[^/]*$")
add_library(gw_client_objects OBJECT ${sources})
target_include_directories(gw_client_objects PRIVATE include)

# The toolkit is not needed. Where there is CUDA 12 or later, the build checks our declarations
# against its header.
find_path(GW_CUDA_INCLUDE_DIR cuda.h HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
          PATH_SUFFIXES include DOC "The directory of the CUDA toolkit's cuda.h")
if(GW_CUDA_INCLUDE_DIR)
  file(STRINGS ${GW_CUDA_INCLUDE_DIR}/cuda.h cuda_version REGEX "^#define CUDA_VERSION ")
endif()
if(cuda_version MATCHES "([0-9]+)" AND CMAKE_MATCH_1 GREATER_EQUAL 12000)
  add_library(gw_cuda_check OBJECT device/check/cuda.c)
  target_include_directories(gw_cuda_check SYSTEM PRIVATE ${GW_CUDA_INCLUDE_DIR})
endif()

# For the gradwire command and the simulator.
add_library(gw_client STATIC $<TARGET_OBJECTS:gw_client_objects>)
target_include_directories(gw_client PUBLIC include)
target_link_libraries(gw_client PUBLIC gw_common ${CMAKE_DL_LIBS})

add_library(gradwire SHARED $<TARGET_OBJECTS:gw_client_objects>)
target_link_libraries(gradwire PRIVATE gw_common ${CMAKE_DL_LIBS})
target_include_directories(gradwire INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
                                              $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# The library cannot be unloaded, because its fork handlers stay registered.
target_link_options(gradwire PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/gradwire.map
                                     LINKER:-z,nodelete)
set_target_properties(gradwire PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0
                                          LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/gradwire.map)

include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/gradwire)
file(RELATIVE_PATH pc_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(gradwire.pc.in gradwire.pc @ONLY)
write_basic_package_version_file(gradwireConfigVersion.cmake COMPATIBILITY AnyNewerVersion)

install(TARGETS gradwire EXPORT gradwire)
install(DIRECTORY include/ ${PROJECT_SOURCE_DIR}/common/include/ TYPE INCLUDE)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/gradwire.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
install(EXPORT gradwire NAMESPACE gradwire:: FILE gradwireConfig.cmake DESTINATION ${package_dir})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/gradwireConfigVersion.cmake DESTINATION ${package_dir})
