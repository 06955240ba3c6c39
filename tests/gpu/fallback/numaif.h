/* For tests/gpu/run, which must not need libnuma: the three system calls that we use. */
#pragma once

#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#define get_mempolicy(...) syscall(SYS_get_mempolicy, __VA_ARGS__)
#define set_mempolicy(...) syscall(SYS_set_mempolicy, __VA_ARGS__)
#define mbind(...) syscall(SYS_mbind, __VA_ARGS__)
