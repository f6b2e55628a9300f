heddle_add_test(tile_atom_test atom_test.cpp LIBRARIES test_device SHIP)
heddle_add_gpu_test(tile_test copy_test.cu fragment_test.cu)
