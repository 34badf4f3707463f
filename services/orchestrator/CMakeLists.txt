hone_program(hone-orchestrator DEPS hone_api hone_hub hone_runs)
