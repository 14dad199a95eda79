find_program(GW_AWK awk)
if(CMAKE_CROSSCOMPILING OR NOT GW_AWK)
  message(STATUS "Man pages and completion are left out: they need awk and a native build")
  return()
endif()

set(headers ${PROJECT_SOURCE_DIR}/client/include/gradwire.h
            ${PROJECT_SOURCE_DIR}/common/include/gradwire/types.h)
set(share ${PROJECT_BINARY_DIR}/share)
file(GLOB sources CONFIGURE_DEPENDS *)
add_custom_command(OUTPUT generated
                   COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/generate $<TARGET_FILE:gradwire_command>
                           ${share} ${headers}
                   COMMAND ${CMAKE_COMMAND} -E touch generated
                   DEPENDS gradwire_command ${headers} ${sources}
                   COMMENT "Generating man pages and completion" VERBATIM)
add_custom_target(manual ALL DEPENDS generated)

install(DIRECTORY ${share}/man/ TYPE MAN OPTIONAL)
install(DIRECTORY ${share}/bash-completion ${share}/zsh TYPE DATA OPTIONAL)
