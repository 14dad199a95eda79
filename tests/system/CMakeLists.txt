file(GLOB sources CONFIGURE_DEPENDS trainer/*.c)
add_executable(scripted_trainer ${sources})
target_link_libraries(scripted_trainer PRIVATE gradwire m)

# Each NAME.c is a trainer for something that a script cannot say.
file(GLOB sources CONFIGURE_DEPENDS *.c)
foreach(source ${sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE gradwire Threads::Threads m)
endforeach()

add_executable(raw_sender raw/raw_sender.c)
target_link_libraries(raw_sender PRIVATE gw_common)

if(NOT GW_SANITIZE)
  add_library(cost_counter MODULE preload/cost_counter.c)
  target_link_libraries(cost_counter PRIVATE ${CMAKE_DL_LIBS})
endif()

file(GLOB files CONFIGURE_DEPENDS test_*.py)
if(GW_SANITIZE)
  drop_files_marked(files unsanitized)
endif()
set(on_host ${files})
drop_files_marked(on_host rdma_only)

set(here "not long")
if(GW_SANITIZE MATCHES thread)
  set(here also_tsan)
  files_with_mark(on_host also_tsan ${on_host})
endif()

foreach(file ${on_host})
  entry_name(name system ${file})
  add_pytest(${name} system FILES ${file} MARKS ${here})
endforeach()

files_with_mark(over_shm also_shm ${on_host})
add_pytest(system_over_shm system FILES ${over_shm} MARKS "also_shm and ${here}"
           OPTIONS --transport=shm)

if(NOT GW_SANITIZE)
  files_with_mark(in_vm "rdma_only|also_rdma" ${files})
  add_pytest(system_rdma rdma IN_VM FILES ${in_vm} MARKS "(rdma_only or also_rdma) and not smoke")
elseif(GW_SANITIZE MATCHES address)
  files_with_mark(in_vm smoke ${files})
  add_pytest(system_rdma rdma IN_VM FILES ${in_vm} MARKS smoke)
endif()

# The long run repeats whole files: over shm, on Soft-RoCE, and under ThreadSanitizer.
if(NOT GW_SANITIZE)
  set(over_shm ${on_host})
  drop_files_marked(over_shm no_shm)
  add_pytest(long_rdma long IN_VM FILES ${files})
endif()
foreach(file ${over_shm})
  entry_name(name long ${file})
  add_pytest(${name}_over_shm long FILES ${file} OPTIONS --transport=shm)
endforeach()

if(NOT GW_SANITIZE MATCHES thread)
  files_with_mark(on_host long ${on_host})
  set(rest long)
endif()
foreach(file ${on_host})
  entry_name(name long ${file})
  add_pytest(${name} long FILES ${file} MARKS ${rest})
endforeach()
