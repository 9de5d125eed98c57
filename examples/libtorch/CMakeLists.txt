# A project of its own. CMAKE_PREFIX_PATH names batchtree's installation and libtorch, which is inside torch's wheel:
#   cmake -S . -B build -DCMAKE_PREFIX_PATH="$(python -c 'import torch; print(torch.utils.cmake_prefix_path)')"
cmake_minimum_required(VERSION 3.25)
project(train_libtorch LANGUAGES C CXX)

find_package(batchtree REQUIRED)
find_package(Torch REQUIRED)

add_executable(train_libtorch train_libtorch.cpp)
target_link_libraries(train_libtorch PRIVATE batchtree::batchtree torch)
