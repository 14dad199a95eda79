# Writes COPY, which is the source of the mutation NAME with its bug planted. If the mutation no
# longer applies, the copy is the same as the source, and catch.cmake reports that.
cmake_minimum_required(VERSION 3.21)

function(plant name source correct wrong)
  if(name STREQUAL NAME)
    file(READ ${ROOT}/${source} text)
    string(REPLACE "${correct}" "${wrong}" text "${text}")
    file(WRITE ${COPY} "${text}")
  endif()
endfunction()

include(${CMAKE_CURRENT_LIST_DIR}/mutations.cmake)
