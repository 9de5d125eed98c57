foreach(example train_fashion first_batches chunked_dataset custom_dataset ragged_dataset resumable_stream
                sharded_dataset)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE batchtree::batchtree)
  target_compile_options(${example} PRIVATE ${batchtree_warnings})
endforeach()
