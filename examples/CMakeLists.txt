find_package(ZLIB REQUIRED)

add_executable(fashion_mnist fashion_mnist/main.c fashion_mnist/dataset.c fashion_mnist/network.c
                             fashion_mnist/options.c)
target_link_libraries(fashion_mnist PRIVATE gradwire ZLIB::ZLIB m)
# At -O2, GCC does not vectorize loops of unknown length.
set_source_files_properties(fashion_mnist/network.c PROPERTIES COMPILE_OPTIONS -O3)

add_subdirectory(cuda)
