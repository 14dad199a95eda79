# Finds the system libraries as PkgConfig::NAME, and names all that are missing at once.
find_package(PkgConfig)
if(NOT PKG_CONFIG_FOUND)
  message(FATAL_ERROR "gradwire needs pkg-config to find its libraries. Get it with\n"
                      "    sudo apt-get install pkg-config\n    sudo dnf install pkgconf-pkg-config")
endif()

# gw_library(NAME MODULES ... DEBIAN ... FEDORA ... [ARCHIVES ...]): a wheel links the first of the
# archives that exists, so that its users need not have the library.
macro(gw_library name)
  cmake_parse_arguments(its "" "" "MODULES;DEBIAN;FEDORA;ARCHIVES" ${ARGN})
  pkg_check_modules(${name} IMPORTED_TARGET ${its_MODULES})
  if(NOT ${name}_FOUND)
    list(APPEND missing ${its_MODULES})
    list(APPEND missing_debian ${its_DEBIAN})
    list(APPEND missing_fedora ${its_FEDORA})
  elseif(SKBUILD AND its_ARCHIVES)
    find_library(${name}_ARCHIVE NAMES ${its_ARCHIVES} HINTS ${${name}_LIBDIR} NO_DEFAULT_PATH)
    if(${name}_ARCHIVE)
      set_target_properties(PkgConfig::${name} PROPERTIES
        INTERFACE_LINK_LIBRARIES "${${name}_ARCHIVE};m;Threads::Threads;${CMAKE_DL_LIBS}")
    endif()
  endif()
endmacro()

gw_library(VERBS MODULES libibverbs librdmacm DEBIAN libibverbs-dev librdmacm-dev
           FEDORA rdma-core-devel)
gw_library(CRYPTO MODULES libssl libcrypto DEBIAN libssl-dev FEDORA openssl-devel)
gw_library(JEMALLOC MODULES jemalloc DEBIAN libjemalloc-dev FEDORA jemalloc-devel
           ARCHIVES libjemalloc_pic.a)
gw_library(JANSSON MODULES jansson DEBIAN libjansson-dev FEDORA jansson-devel
           ARCHIVES libjansson.a)
gw_library(XXHASH MODULES libxxhash DEBIAN libxxhash-dev FEDORA xxhash-devel ARCHIVES libxxhash.a)

# Only hwloc's header is needed, and its pkg-config file may ask for libraries that are absent.
include(CheckIncludeFile)
check_include_file(hwloc.h GW_HAVE_HWLOC_H)
if(NOT GW_HAVE_HWLOC_H)
  gw_library(HWLOC MODULES hwloc DEBIAN libhwloc-dev FEDORA hwloc-devel)
endif()

if(missing)
  list(JOIN missing ", " missing)
  list(JOIN missing_debian " " missing_debian)
  list(JOIN missing_fedora " " missing_fedora)
  message(FATAL_ERROR "gradwire needs the development files of ${missing}. Get them with\n"
                      "    sudo apt-get install ${missing_debian}\n"
                      "    sudo dnf install ${missing_fedora}")
endif()
