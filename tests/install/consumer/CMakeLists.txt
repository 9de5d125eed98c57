# A program outside the checkout. It fetches batchtree from REPOSITORY, or finds it installed.
cmake_minimum_required(VERSION 3.25)
project(consumer CXX)

if(REPOSITORY)
  include(FetchContent)
  FetchContent_Declare(batchtree GIT_REPOSITORY ${REPOSITORY} GIT_TAG ${REVISION})
  FetchContent_MakeAvailable(batchtree)
else()
  find_package(batchtree 0.2 REQUIRED)
endif()

add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE batchtree::batchtree)
