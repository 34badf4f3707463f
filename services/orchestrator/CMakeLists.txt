hone_program(hone-orchestrator DEPS hone_hub hone_runs)
