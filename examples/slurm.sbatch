#!/bin/bash
# One run over a Slurm job's nodes: `sbatch slurm.sbatch LOG_DIR [flags of a3c train]`.
#
# The first node has the server, and the others join it. Two minutes before the time limit, the run
# saves and the job goes back in the queue; its next start resumes. LOG_DIR must be on a file system
# that all nodes see, since that is how the key reaches them. `a3c` must be on the path.
#SBATCH --job-name=a3c
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=32
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -u
log_dir=${1:?the first argument is the log directory}
shift
workers=$SLURM_CPUS_PER_TASK

# Slurm kills what is left when this script ends, so on `scancel` too it must wait for the save.
is_out_of_time=false is_cancelled=false
trap 'is_out_of_time=true' USR1
trap 'is_cancelled=true' TERM

# The server and the gate need CPUs too. Port 0 takes a free one.
a3c train "$@" --log-dir "$log_dir" --mode child --listen 0.0.0.0:0 \
  --num-workers $((workers > 4 ? workers - 4 : 1)) &
trainer=$!

is_training() { kill -0 $trainer 2>/dev/null && ! $is_out_of_time && ! $is_cancelled; }
address=
while is_training && [[ -z $address ]]; do
  sleep 1
  address=$(a3c status "$log_dir" --json 2>/dev/null | sed -n 's/^  "listen": "\(.*\)",\?$/\1/p')
done
if is_training && ((SLURM_JOB_NUM_NODES > 1)); then
  others=$((SLURM_JOB_NUM_NODES - 1))
  srun --nodes=$others --ntasks=$others --cpus-per-task="$workers" --exclude="$SLURMD_NODENAME" \
    --kill-on-bad-exit=0 --no-kill \
    a3c join "$(hostname):${address##*:}" --key-file "$log_dir/join.key" \
    --num-workers "$workers" --wait 120 &
fi

while is_training; do sleep 1; done
trap '' USR1 TERM  # A signal would cut the waiting short.
kill -TERM $trainer 2>/dev/null  # It saves, and tells the others to leave.
wait $trainer
code=$?
wait
if $is_out_of_time && ! $is_cancelled && ((code == 130)); then
  scontrol requeue "$SLURM_JOB_ID"
  code=0
fi
exit $code
