# Sourced by test.sh and by CI: installs all that the tests need. It takes pytest's arguments.
extras="[test,atari,box2d,dm-control,docs,games,minari,minatar,minigrid,mlflow,mujoco,onnx,pettingzoo,robotics,sweep,video,wandb]"
# EnvPool takes 750 MB, so only the long tests install it. Without it, its tests are skipped.
[[ "$*" != *"-m matrix"* ]] || extras="[envpool,${extras#[}"
# Compiling 25,000 modules would be most of the installation. Python compiles and keeps the few that are imported.
pip_options=--no-compile
unset PYTHONDONTWRITEBYTECODE
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"
# Once, and not in each process of pytest.
python -c "import worker.roles.chief"
