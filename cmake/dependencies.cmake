# Each dependency is the system's copy if there is one, and otherwise a pinned release.
include(FetchContent)

find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
# libjpeg-turbo, which can decode a region.
find_package(JPEG REQUIRED)
find_package(PNG 1.6.32 REQUIRED)

# Lets the variables below set the fetched projects' options.
set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
set(CMAKE_POLICY_DEFAULT_CMP0126 NEW)
set(BUILD_SHARED_LIBS OFF)

macro(batchtree_fetch name repository tag)
  message(STATUS "batchtree: the system has no ${name}; fetching ${repository} ${tag}")
  FetchContent_Declare(${name} GIT_REPOSITORY https://github.com/${repository}.git GIT_TAG ${tag} GIT_SHALLOW ON
                       SYSTEM ${ARGN})
  FetchContent_MakeAvailable(${name})
endmacro()

find_package(hwy 1.0.3 CONFIG QUIET)
if(NOT hwy_FOUND)
  set(HWY_ENABLE_CONTRIB OFF)
  set(HWY_ENABLE_EXAMPLES OFF)
  set(HWY_ENABLE_INSTALL OFF)
  set(HWY_ENABLE_TESTS OFF)
  batchtree_fetch(hwy google/highway 1.2.0)
  if(NOT TARGET hwy::hwy)
    add_library(hwy::hwy ALIAS hwy)
  endif()
endif()

find_package(fmt 9 CONFIG QUIET)
if(NOT fmt_FOUND)
  set(FMT_INSTALL OFF)
  batchtree_fetch(fmt fmtlib/fmt 10.1.1)
endif()

find_package(nlohmann_json 3.11 CONFIG QUIET)
if(NOT nlohmann_json_FOUND)
  batchtree_fetch(nlohmann_json nlohmann/json v3.12.0)
endif()

# Debian's package has no CMake files that work without its command-line tools.
find_path(LIBZIP_INCLUDE_DIR zip.h)
find_library(LIBZIP_LIBRARY zip)
if(LIBZIP_INCLUDE_DIR AND LIBZIP_LIBRARY)
  add_library(libzip::zip UNKNOWN IMPORTED)
  set_target_properties(libzip::zip PROPERTIES IMPORTED_LOCATION ${LIBZIP_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES
                                                                                   ${LIBZIP_INCLUDE_DIR})
else()
  foreach(part BUILD_TOOLS BUILD_REGRESS BUILD_OSSFUZZ BUILD_EXAMPLES BUILD_DOC LIBZIP_DO_INSTALL ENABLE_COMMONCRYPTO
               ENABLE_GNUTLS ENABLE_MBEDTLS ENABLE_OPENSSL ENABLE_BZIP2 ENABLE_LZMA ENABLE_ZSTD)
    set(${part} OFF)
  endforeach()
  batchtree_fetch(libzip nih-at/libzip v1.11.3)
endif()

# Debian 12's package has no CMake files.
find_path(WEBP_INCLUDE_DIR webp/demux.h REQUIRED)
foreach(part webp webpdemux)
  string(TOUPPER ${part}_LIBRARY library)
  find_library(${library} ${part} REQUIRED)
  add_library(batchtree_${part} UNKNOWN IMPORTED)
  set_target_properties(batchtree_${part} PROPERTIES IMPORTED_LOCATION ${${library}} INTERFACE_INCLUDE_DIRECTORIES
                                                                                     ${WEBP_INCLUDE_DIR})
endforeach()

if(BATCHTREE_PYTHON)
  find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h)
  if(NOT DLPACK_INCLUDE_DIR)
    # It is one header, so its own build is not run.
    batchtree_fetch(dlpack dmlc/dlpack v1.0 SOURCE_SUBDIR include)
    set(DLPACK_INCLUDE_DIR ${dlpack_SOURCE_DIR}/include)
  endif()
endif()

if(BATCHTREE_TESTS)
  find_package(GTest 1.12 CONFIG QUIET)
  if(NOT TARGET GTest::gmock_main)
    set(INSTALL_GTEST OFF)
    batchtree_fetch(googletest google/googletest v1.16.0)
  endif()
endif()
