add_subdirectory(unit)
add_subdirectory(sim)
add_subdirectory(fuzz)
add_subdirectory(system)
