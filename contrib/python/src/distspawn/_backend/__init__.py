"""The torch.distributed backend. Each module uses only those below it.

registration   tells PyTorch of the backend
wrappers       mends what PyTorch does only for its own backends
group          the ProcessGroup: PyTorch's calls, passed on by the device of their tensors
arguments      brings their arguments into one form
profiling      shows them in PyTorch's profiler
collectives    those calls on CPU tensors, made of the C library's
tensors        tensors as the C library needs them
communicator   a C handle, and the threads that keep its calls in order
work           what a call returns
rendezvous     how a group's ranks meet, through PyTorch's store
ctrl_c         notices SIGINT while the main thread waits outside Python
"""

NAME = "distspawn"
