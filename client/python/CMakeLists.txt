find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  message(FATAL_ERROR "The Python package needs Python 3.11 or newer, with Python.h. Get it with\n"
                      "    sudo apt-get install python3-dev\n    sudo dnf install python3-devel")
endif()

set(package ${PROJECT_BINARY_DIR}/python/gradwire)
file(GLOB sources CONFIGURE_DEPENDS native/*.c)
add_library(gradwire_python MODULE ${sources})
target_compile_definitions(gradwire_python PRIVATE Py_LIMITED_API=0x030b0000)
target_link_libraries(gradwire_python PRIVATE gw_client Python::Module)
target_include_directories(gradwire_python PRIVATE ${XXHASH_INCLUDE_DIRS})
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|amd64|AMD64)$")
  set_source_files_properties(native/checksum_avx2.c PROPERTIES COMPILE_OPTIONS -mavx2)
endif()
# It cannot be unloaded, because its fork and exit handlers stay registered.
target_link_options(gradwire_python PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,nodelete)
set_target_properties(gradwire_python PROPERTIES OUTPUT_NAME _native PREFIX "" SUFFIX .abi3.so
                      C_VISIBILITY_PRESET hidden LIBRARY_OUTPUT_DIRECTORY ${package})

if(SKBUILD)
  install(TARGETS gradwire_python DESTINATION gradwire COMPONENT wheel)
  install(TARGETS gradwire_command DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT wheel)
else()
  # With these links, PYTHONPATH=BUILD/python imports the sources as they are now.
  file(MAKE_DIRECTORY ${package})
  file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/gradwire gradwire/*)
  list(REMOVE_ITEM entries __pycache__)
  foreach(entry ${entries})
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/gradwire/${entry} ${package}/${entry} SYMBOLIC)
  endforeach()
endif()
