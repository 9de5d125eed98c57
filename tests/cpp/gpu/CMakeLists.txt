function(batchtree_gpu_test_options target)
  target_include_directories(${target} PRIVATE .. ${PROJECT_SOURCE_DIR}/src)
  target_compile_options(${target} PRIVATE ${batchtree_warnings} -ffp-contract=off ${ARGN})
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${BATCHTREE_UNITY} UNITY_BUILD_BATCH_SIZE 0
                                             CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
endfunction()

add_library(late_driver OBJECT late_driver.cpp)
batchtree_gpu_test_options(late_driver)
target_link_libraries(late_driver PRIVATE batchtree)
if(BATCHTREE_PYTHON)
  target_sources(_core PRIVATE $<TARGET_OBJECTS:late_driver>)
endif()

# On the device that BATCHTREE_TEST_DEVICE names, and by default on the late driver.
add_executable(batchtree_gpu_tests delivery_test.cpp kernels_test.cpp streams_test.cpp tiles_test.cpp)
batchtree_gpu_test_options(batchtree_gpu_tests -O0)
target_link_libraries(batchtree_gpu_tests PRIVATE batchtree late_driver GTest::gmock_main)
gtest_discover_tests(batchtree_gpu_tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 120)

# The same logic under ThreadSanitizer. Only the folders that have threads or queue work are compiled again,
# and they take the place of the library's.
file(GLOB watched_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/backends/cuda/*.cpp
     ${PROJECT_SOURCE_DIR}/src/core/*.cpp ${PROJECT_SOURCE_DIR}/src/loader/*.cpp delivery_test.cpp late_driver.cpp streams_test.cpp
     ${PROJECT_SOURCE_DIR}/src/replay/*.cpp ../loader/chunks_test.cpp ../replay/replay_threads_test.cpp)
add_executable(batchtree_race_tests ${watched_sources})
batchtree_gpu_test_options(batchtree_race_tests -O0 -g1 -fsanitize=thread)
batchtree_group_by_room(batchtree_race_tests ${watched_sources})
target_link_options(batchtree_race_tests PRIVATE -fsanitize=thread)
# clang-tidy has seen these files already.
set_target_properties(batchtree_race_tests PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_link_libraries(batchtree_race_tests PRIVATE batchtree fmt::fmt GTest::gmock_main)
# GCC's ThreadSanitizer cannot start under the widest address randomisation, which containers may not turn off.
add_test(NAME races COMMAND sh -c "if setarch -R true; then setarch -R \"$0\"; else \"$0\"; fi"
                            $<TARGET_FILE:batchtree_race_tests>)
set_tests_properties(races PROPERTIES TIMEOUT 120)
