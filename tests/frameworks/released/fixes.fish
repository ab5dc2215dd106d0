# Written by `cudawizard doctor --fix`. `cudawizard undo` takes it back.

function _cudawizard_merge -a value sep;
  set -l out (string replace -rf -- '^[+]' '' $argv[3..-1]);
  for entry in $out;
    set -l exact (string escape --style=regex -- $entry);
    set value (string replace -ra -- "(?<![^$sep])$exact(?![^$sep])" '' "$value");
  end;
  set -l drop (string replace -rf -- '^-' '' $argv[3..-1] | string escape --style=regex | string replace '\\*' '.*');
  for entry in (string split -n -- $sep "$value");
    string replace -r -- '/$' '' $entry | string match -rq -- "^("(string join -- '|' '(?!)' $drop)")\$";
    or set -a out $entry;
  end;
  if set -q out[1]; string join -- $sep $out; end;
end;

# nvcc cannot be found.
set -gx PATH (_cudawizard_merge "$PATH" : +/usr/local/cuda-12.2/bin);

# The framework is not set up for CUDA.
set -gx XLA_TARGET cuda12;

functions -e _cudawizard_merge;

function _cudawizard_merge -a value sep;
  set -l out (string replace -rf -- '^[+]' '' $argv[3..-1]);
  for entry in $out;
    set -l exact (string escape --style=regex -- $entry);
    set value (string replace -ra -- "(?<![^$sep])$exact(?![^$sep])" '' "$value");
  end;
  set -l drop (string replace -rf -- '^-' '' $argv[3..-1] | string escape --style=regex | string replace '\\*' '.*');
  for entry in (string split -n -- $sep "$value");
    string replace -r -- '/$' '' $entry | string match -rq -- "^("(string join -- '|' '(?!)' $drop)")\$";
    or set -a out $entry;
  end;
  if set -q out[1]; string join -- $sep $out; end;
end;

# A compat library hides the driver's.
set -gx LD_LIBRARY_PATH (_cudawizard_merge "$LD_LIBRARY_PATH" : -/opt/compat); if test -z "$LD_LIBRARY_PATH"; set -e -g LD_LIBRARY_PATH; if set -q -U LD_LIBRARY_PATH; set -gu LD_LIBRARY_PATH; end; end;

functions -e _cudawizard_merge;


# The framework is not set up for CUDA.
set -gx XLA_TARGET cuda120;
