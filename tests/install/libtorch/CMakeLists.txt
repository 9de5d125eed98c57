cmake_minimum_required(VERSION 3.25)
project(libtorch_test LANGUAGES C CXX)

find_package(batchtree REQUIRED)
find_package(Torch REQUIRED)
find_package(GTest REQUIRED)

add_executable(libtorch_test libtorch_test.cpp)
target_link_libraries(libtorch_test PRIVATE batchtree::batchtree torch GTest::gtest_main)
