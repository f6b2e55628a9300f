# heddle_require(NAME...) provides the C++ dependencies, all of which are used as headers alone. Each is the first of:
#
#   1. the target of an enclosing project, or the system's package;
#   2. its pinned release, checked against a hash;
#   3. on Debian and Ubuntu, the distribution's package unpacked into the build, for a network that has only mirrors.
set(HEDDLE_MIRROR "$ENV{HEDDLE_MIRROR}" CACHE STRING "A URL or folder that has the pinned archives, to use in their place")

# The target, its definitions, the oldest version that serves, Debian's package, and the archive's name, URL and hash.
set(heddle_pin_fmt
    fmt::fmt-header-only FMT_HEADER_ONLY=1 8.1 libfmt-dev fmt-9.1.0
    https://github.com/fmtlib/fmt/archive/refs/tags/9.1.0.tar.gz
    5dea48d1fcddc3ec571ce2058e13910a0d4a6bab4cc09a809d8b1dd1c88ae6f2)
set(heddle_pin_CLI11
    CLI11::CLI11 "" 2.1 libcli11-dev CLI11-2.1.2
    https://github.com/CLIUtils/CLI11/archive/refs/tags/v2.1.2.tar.gz
    26291377e892ba0e5b4972cdfd4a2ab3bf53af8dac1f4ea8fe0d1376b625c8cb)
set(heddle_pin_nlohmann_json
    nlohmann_json::nlohmann_json "" 3.10 nlohmann-json3-dev json-3.11.2
    https://github.com/nlohmann/json/archive/refs/tags/v3.11.2.tar.gz
    d69f9deb6a75e2580465c6c4c5111b89c4dc2fa94e3a85fcd2ffcd9a143d9273)

# Leaves the headers in FOLDER/include, or sets `problem`.
function(_heddle_download folder archive url hash)
  if(HEDDLE_MIRROR)
    string(REGEX REPLACE "^/" "file:///" url "${HEDDLE_MIRROR}/${archive}.tar.gz")
  endif()
  message(STATUS "Downloading ${url}")
  set(partial ${folder}/partial)
  file(DOWNLOAD ${url} ${partial}/archive.tar.gz STATUS status TLS_VERIFY ON INACTIVITY_TIMEOUT 20 TIMEOUT 120)
  list(POP_FRONT status code)
  if(NOT code EQUAL 0)
    set(problem "${url} could not be downloaded (${status})" PARENT_SCOPE)
    return()
  endif()
  file(SHA256 ${partial}/archive.tar.gz found)
  if(NOT found STREQUAL hash)
    message(FATAL_ERROR "${url} has the SHA-256 ${found}, but should have ${hash}")
  endif()
  file(ARCHIVE_EXTRACT INPUT ${partial}/archive.tar.gz DESTINATION ${partial} PATTERNS ${archive}/include)
  file(RENAME ${partial}/${archive}/include ${folder}/include)
  file(REMOVE_RECURSE ${partial})
endfunction()

# apt checks the package against the distribution's signed index. With lists of its own it needs no root.
function(_heddle_unpack_debian folder package)
  find_program(apt_get apt-get NO_CACHE)
  if(NOT apt_get)
    return()
  endif()
  message(STATUS "Unpacking the distribution's ${package} instead")
  set(state ${PROJECT_BINARY_DIR}/dependencies/apt)
  set(apt ${apt_get} -qq -o Dir::State::Lists=${state} -o Dir::Cache=${state} -o Acquire::Retries=0
          -o Acquire::http::Timeout=20)
  file(MAKE_DIRECTORY ${state}/partial ${folder}/partial)
  execute_process(COMMAND ${apt} update OUTPUT_QUIET ERROR_QUIET)
  execute_process(COMMAND ${apt} download ${package} WORKING_DIRECTORY ${folder}/partial OUTPUT_QUIET ERROR_QUIET)
  file(GLOB deb ${folder}/partial/*.deb)
  if(deb)
    execute_process(COMMAND dpkg-deb --extract ${deb} ${folder}/partial COMMAND_ERROR_IS_FATAL ANY)
    file(RENAME ${folder}/partial/usr/include ${folder}/include)
  endif()
  file(REMOVE_RECURSE ${folder}/partial)
endfunction()

function(_heddle_require name target definitions oldest package archive url hash)
  if(NOT TARGET ${target})
    find_package(${name} ${oldest} CONFIG QUIET)
  endif()
  if(TARGET ${target})
    return()
  endif()
  set(folder ${PROJECT_BINARY_DIR}/dependencies/${archive})
  if(NOT EXISTS ${folder}/include)
    _heddle_download(${folder} ${archive} ${url} ${hash})
  endif()
  if(NOT EXISTS ${folder}/include)
    _heddle_unpack_debian(${folder} ${package})
  endif()
  if(NOT EXISTS ${folder}/include)
    message(FATAL_ERROR "heddle needs ${name} ${oldest} or later. It is not installed, and ${problem}. Install it "
                        "(${package} on Debian), or set HEDDLE_MIRROR to a folder that holds ${archive}.tar.gz.")
  endif()
  add_library(${target} INTERFACE IMPORTED)
  target_include_directories(${target} INTERFACE ${folder}/include)
  target_compile_definitions(${target} INTERFACE ${definitions})
endfunction()

function(heddle_require)
  foreach(name IN LISTS ARGN)
    list(POP_FRONT heddle_pin_${name} target definitions)
    _heddle_require(${name} ${target} "${definitions}" ${heddle_pin_${name}})
  endforeach()
endfunction()
