"""Requirements, a target and the matrix in; a plan out, with a reason for every rejection. No I/O."""
