# Written by `cudawizard doctor --fix`. `cudawizard undo` takes it back.

_cudawizard_merge() (
  rest=$1$2; sep=$2; out=; shift 2;
  for rule in "$@"; do case $rule in (+*) out=$out$sep${rule#+};; esac; done;
  while [ -n "$rest" ]; do
    entry=${rest%%"$sep"*}; keep=$entry;
    for rule in "$@"; do text=${rule#?}; case $rule in
      (+*) case $rest in ("$text$sep"*) entry=$text; keep=; break;; esac;;
      (*\**) head=${text%%\**}; tail=${text#*\*}; case ${entry%/} in ("$head"*"$tail") keep=;; esac;;
      (*) case ${entry%/} in ("$text") keep=;; esac;;
    esac; done;
    rest=${rest#"$entry$sep"}; out=$out${keep:+$sep$keep};
  done;
  printf %s "${out#"$sep"}";
);

# nvcc cannot be found.
export PATH="$(_cudawizard_merge "${PATH-}" : +/usr/local/cuda-12.2/bin)";

# The framework is not set up for CUDA.
export XLA_TARGET=cuda12;

unset -f _cudawizard_merge;

_cudawizard_merge() (
  rest=$1$2; sep=$2; out=; shift 2;
  for rule in "$@"; do case $rule in (+*) out=$out$sep${rule#+};; esac; done;
  while [ -n "$rest" ]; do
    entry=${rest%%"$sep"*}; keep=$entry;
    for rule in "$@"; do text=${rule#?}; case $rule in
      (+*) case $rest in ("$text$sep"*) entry=$text; keep=; break;; esac;;
      (*\**) head=${text%%\**}; tail=${text#*\*}; case ${entry%/} in ("$head"*"$tail") keep=;; esac;;
      (*) case ${entry%/} in ("$text") keep=;; esac;;
    esac; done;
    rest=${rest#"$entry$sep"}; out=$out${keep:+$sep$keep};
  done;
  printf %s "${out#"$sep"}";
);

# A compat library hides the driver's.
export LD_LIBRARY_PATH="$(_cudawizard_merge "${LD_LIBRARY_PATH-}" : -/opt/compat)"; [ -n "$LD_LIBRARY_PATH" ] || unset LD_LIBRARY_PATH;

unset -f _cudawizard_merge;


# The framework is not set up for CUDA.
export XLA_TARGET=cuda120;
