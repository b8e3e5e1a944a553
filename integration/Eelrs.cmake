# eelrs_instrument(<target> [OPTIONS <option>...] [TEST [<argument>...]])
#
# Adds the target <target>-prof, which writes a copy of <target> that profiles itself. The variable
# <target>_PROFILED is set to its path. OPTIONS are those of `eelrs rewrite`.
#
# With TEST, CTest gets <target>-prof, which runs the copy with the arguments, and <target>-report, which reports on
# that run. The profiles are in the directory <target>.profiles.

include_guard(GLOBAL)
cmake_policy(VERSION 3.21)
find_program(EELRS eelrs REQUIRED NO_CMAKE_FIND_ROOT_PATH)

function(eelrs_instrument target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "OPTIONS;TEST")
  if(arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "eelrs_instrument: put OPTIONS or TEST before ${arg_UNPARSED_ARGUMENTS}")
  endif()
  get_property(has_configurations GLOBAL PROPERTY GENERATOR_IS_MULTI_CONFIG)
  set(directory "${CMAKE_CURRENT_BINARY_DIR}$<$<BOOL:${has_configurations}>:/$<CONFIG>>")
  set(output "${directory}/${target}.prof")
  set(profiles "${directory}/${target}.profiles")

  add_custom_command(
    OUTPUT "${output}"
    COMMAND "${EELRS}" rewrite --quiet ${arg_OPTIONS} --depfile "${output}.d" -o "${output}" "$<TARGET_FILE:${target}>"
    DEPENDS ${target} "${EELRS}"
    DEPFILE "${output}.d"
    COMMENT "Instrumenting ${target}"
    VERBATIM)
  add_custom_target(${target}-prof ALL DEPENDS "${output}")
  set(${target}_PROFILED "${output}" PARENT_SCOPE)

  if(DEFINED arg_TEST OR "TEST" IN_LIST arg_KEYWORDS_MISSING_VALUES)
    # Profiles of an earlier build would not match.
    add_test(NAME ${target}-forget COMMAND "${CMAKE_COMMAND}" -E rm -rf "${profiles}")
    add_test(NAME ${target}-prof COMMAND ${CMAKE_CROSSCOMPILING_EMULATOR} "${output}" ${arg_TEST})
    add_test(NAME ${target}-report COMMAND "${EELRS}" report "${profiles}")
    set_tests_properties(${target}-forget PROPERTIES FIXTURES_SETUP ${target}-empty)
    set_tests_properties(${target}-prof PROPERTIES
      FIXTURES_REQUIRED ${target}-empty FIXTURES_SETUP ${target}-profiles ENVIRONMENT "EELRS_PROFILE=${profiles}")
    set_tests_properties(${target}-report PROPERTIES FIXTURES_REQUIRED ${target}-profiles)
  endif()
endfunction()
