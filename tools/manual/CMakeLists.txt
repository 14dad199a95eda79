if(CMAKE_CROSSCOMPILING)
  message(STATUS "Man pages and completion are left out: they need a native build")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(print_manual ${sources} ${PROJECT_SOURCE_DIR}/tools/metrics/http_absent.c)
target_link_libraries(print_manual PRIVATE gw_commands)

set(share ${PROJECT_BINARY_DIR}/share)
set(headers ${PROJECT_SOURCE_DIR}/client/include/gradwire.h
            ${PROJECT_SOURCE_DIR}/common/include/gradwire/types.h)

# Writes share/PATH with `print_manual WHAT INPUT...`, and adds it to `outputs`.
function(print_manual path what)
  get_filename_component(directory ${share}/${path} DIRECTORY)
  add_custom_command(OUTPUT ${share}/${path}
                     COMMAND ${CMAKE_COMMAND} -E make_directory ${directory}
                     COMMAND print_manual ${what} ${ARGN} > ${share}/${path}
                     DEPENDS print_manual ${ARGN} VERBATIM)
  set(outputs ${outputs} ${share}/${path} PARENT_SCOPE)
endfunction()

set(outputs)
print_manual(man/man1/gradwire.1 commands)
print_manual(man/man7/gradwire-settings.7 settings)
print_manual(man/man3/gradwire.3 interface ${headers})
print_manual(bash-completion/completions/gradwire completion
             ${CMAKE_CURRENT_SOURCE_DIR}/completion.bash)
print_manual(zsh/site-functions/_gradwire completion ${CMAKE_CURRENT_SOURCE_DIR}/completion.zsh)

# `man gw_push` finds gradwire(3) through a link for each function that the library exports.
set(symbols ${PROJECT_SOURCE_DIR}/client/gradwire.map)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${symbols})
file(READ ${symbols} exported)
string(REGEX MATCHALL "gw_[a-z0-9_]+" functions "${exported}")
list(REMOVE_DUPLICATES functions)
set(link_commands)
foreach(function IN LISTS functions)
  list(APPEND link_commands
       COMMAND ${CMAKE_COMMAND} -E create_symlink gradwire.3 ${share}/man/man3/${function}.3)
endforeach()
add_custom_command(OUTPUT linked
                   COMMAND ${CMAKE_COMMAND} -E make_directory ${share}/man/man3
                   ${link_commands}
                   COMMAND ${CMAKE_COMMAND} -E touch linked
                   DEPENDS ${symbols} VERBATIM)

add_custom_target(manual ALL DEPENDS ${outputs} linked)

install(DIRECTORY ${share}/man/ TYPE MAN OPTIONAL)
install(DIRECTORY ${share}/bash-completion ${share}/zsh TYPE DATA OPTIONAL)
