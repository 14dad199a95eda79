file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(sim_objects OBJECT ${sources})
target_link_libraries(sim_objects PUBLIC gw_server gw_client)
add_executable(sim)
target_link_libraries(sim PRIVATE sim_objects)

function(add_sim_test name)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES TIMEOUT 600 LABELS sim)
endfunction()

# The real code must pass every seed in which a planted bug may be caught.
set(seeds 5000)

if(GW_SANITIZE)
  add_sim_test(sim_runs sim --runs 1000)
else()
  add_sim_test(sim_runs sim --runs ${seeds})
endif()
set_tests_properties(sim_runs PROPERTIES COST 200)
add_sim_test(sim_replay ${CMAKE_COMMAND} -DSIM=$<TARGET_FILE:sim>
             -P ${CMAKE_CURRENT_SOURCE_DIR}/replay.cmake)
if(GW_SANITIZE)
  return()
endif()

add_sim_test(sim_large sim --large --seed 1)
set_tests_properties(sim_large PROPERTIES COST 200)

# A mutated copy is linked ahead of the libraries, and so takes the place of their own object.
set(mutants ${CMAKE_CURRENT_BINARY_DIR}/mutants)
add_custom_target(sim_mutants)
function(plant name source correct wrong)
  add_custom_command(
    OUTPUT ${mutants}/${name}.c
    COMMAND ${CMAKE_COMMAND} -DNAME=${name} -DROOT=${PROJECT_SOURCE_DIR} -DCOPY=${mutants}/${name}.c
            -P ${CMAKE_CURRENT_SOURCE_DIR}/mutate.cmake
    DEPENDS ${PROJECT_SOURCE_DIR}/${source} mutate.cmake mutations.cmake)
  add_executable(${name} ${mutants}/${name}.c)
  target_link_libraries(${name} PRIVATE sim_objects)
  target_compile_options(${name} PRIVATE -O1 -g0)
  target_link_options(${name} PRIVATE LINKER:--strip-debug)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${mutants}
                                           EXPORT_COMPILE_COMMANDS OFF)
  add_dependencies(sim_mutants ${name})
  add_sim_test(sim_planted_${name} ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR}/${source}
               -DMUTANT=${mutants}/${name} -DSIM=$<TARGET_FILE:sim> -DSEEDS=${seeds}
               -P ${CMAKE_CURRENT_SOURCE_DIR}/catch.cmake)
endfunction()
include(mutations.cmake)
