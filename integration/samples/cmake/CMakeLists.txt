# cmake -B build && cmake --build build && ctest --test-dir build --verbose
cmake_minimum_required(VERSION 3.21)
project(collatz C)
enable_testing()
include(../../Eelrs.cmake)

add_executable(collatz ../collatz.c)
eelrs_instrument(collatz OPTIONS --mode paths,context TEST)
