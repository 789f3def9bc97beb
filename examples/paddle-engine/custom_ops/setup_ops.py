from paddle.utils.cpp_extension import CppExtension, setup

operator = CppExtension(sources=["squared_relu.cc"], extra_compile_args=["-O0"])
setup(name="engine_ops", ext_modules=operator)
