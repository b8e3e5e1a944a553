# eelrs_instrument(<target> [OPTIONS <option>...] [TEST [<argument>...]])
#
# Adds the target <target>-prof, which writes a copy of <target> that profiles itself, as <target>.prof beside it.
# The variable <target>_PROFILED is set to its path. OPTIONS are those of `eelrs rewrite`.
#
# With TEST, CTest gets <target>-prof, which runs the copy with the arguments, and <target>-report, which reports on
# that run. The profiles are in the directory <target>.profiles.

include_guard(GLOBAL)
cmake_policy(VERSION 3.21)
find_program(EELRS eelrs REQUIRED NO_CMAKE_FIND_ROOT_PATH)

# Sets <variable> to the directory of <target>, as its properties are so far. The OUTPUT of a command cannot hold
# $<TARGET_FILE_DIR>.
function(_eelrs_directory_of target variable)
  get_target_property(type ${target} TYPE)
  get_target_property(home ${target} BINARY_DIR)
  get_property(has_configurations GLOBAL PROPERTY GENERATOR_IS_MULTI_CONFIG)
  set(property LIBRARY_OUTPUT_DIRECTORY)
  set(default "${LIBRARY_OUTPUT_PATH}")
  if(type STREQUAL "EXECUTABLE")
    set(property RUNTIME_OUTPUT_DIRECTORY)
    set(default "${EXECUTABLE_OUTPUT_PATH}")
  endif()

  string(TOUPPER "${CMAKE_BUILD_TYPE}" configuration)
  get_target_property(directory ${target} ${property}_${configuration})
  if(NOT directory OR has_configurations)
    get_target_property(directory ${target} ${property})
  endif()
  if(NOT directory OR directory MATCHES "\\$<TARGET_")
    set(directory "${default}")
  endif()
  if(has_configurations AND NOT directory MATCHES "\\$<")
    cmake_path(APPEND directory "$<CONFIG>")
  endif()
  if(NOT directory MATCHES "^\\$<" OR directory MATCHES "^\\$<CONFIG>")
    cmake_path(ABSOLUTE_PATH directory BASE_DIRECTORY "${home}")
  endif()
  string(REGEX REPLACE "/$" "" directory "${directory}")
  set(${variable} "${directory}" PARENT_SCOPE)
endfunction()

function(eelrs_instrument target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "OPTIONS;TEST")
  if(arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "eelrs_instrument: put OPTIONS or TEST before ${arg_UNPARSED_ARGUMENTS}")
  endif()
  get_property(has_configurations GLOBAL PROPERTY GENERATOR_IS_MULTI_CONFIG)
  set(directory "${CMAKE_CURRENT_BINARY_DIR}$<$<BOOL:${has_configurations}>:/$<CONFIG>>")
  set(profiles "${directory}/${target}.profiles")
  _eelrs_directory_of(${target} directory)
  set(output "${directory}/${target}.prof")
  # Only there does $ORIGIN lead to the libraries. It is the same file, unless the target's directory is set later.
  set(beside "$<TARGET_FILE_DIR:${target}>/${target}.prof")

  add_custom_command(
    OUTPUT "${output}"
    COMMAND "${CMAKE_COMMAND}" -E make_directory "${directory}"
    COMMAND "${EELRS}" rewrite --quiet ${arg_OPTIONS} --depfile "${output}.d" -o "${output}" "$<TARGET_FILE:${target}>"
    COMMAND "${CMAKE_COMMAND}" -E copy_if_different "${output}" "${beside}"
    DEPENDS ${target} "${EELRS}"
    DEPFILE "${output}.d"
    COMMENT "Instrumenting ${target}"
    VERBATIM)
  add_custom_target(${target}-prof ALL DEPENDS "${output}")
  set(${target}_PROFILED "${output}" PARENT_SCOPE)

  if(DEFINED arg_TEST OR "TEST" IN_LIST arg_KEYWORDS_MISSING_VALUES)
    # The report is of this run alone.
    add_test(NAME ${target}-forget COMMAND "${CMAKE_COMMAND}" -E rm -rf "${profiles}")
    add_test(NAME ${target}-prof COMMAND ${CMAKE_CROSSCOMPILING_EMULATOR} "${beside}" ${arg_TEST})
    add_test(NAME ${target}-report COMMAND "${EELRS}" report "${profiles}")
    set_tests_properties(${target}-forget PROPERTIES FIXTURES_SETUP ${target}-empty)
    set_tests_properties(${target}-prof PROPERTIES
      FIXTURES_REQUIRED ${target}-empty FIXTURES_SETUP ${target}-profiles ENVIRONMENT "EELRS_PROFILE=${profiles}")
    set_tests_properties(${target}-report PROPERTIES FIXTURES_REQUIRED ${target}-profiles)
  endif()
endfunction()
