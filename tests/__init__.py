import os

# torch reads these on being imported, and the processes that tests start inherit them.
# The number of threads decides how a matrix product rounds, so runs that are compared bit for bit
# must agree on it. One thread is also fastest for small models on a busy machine.
os.environ["OMP_NUM_THREADS"] = "1"
# This spares torch.compile the programs with which it tries out each vector instruction set.
os.environ["TORCHINDUCTOR_VEC_ISA_OK"] = "0"
