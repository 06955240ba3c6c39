/* Whether the user asked Slurm for a CPU binding, which only srun can tell. */
#pragma once

/* "chosen"; "inherited" from an enclosing step; or "". */
const char *cpu_bind_origin(void);
