/* The subcommands of `gradwire`. Each takes argv with its own name first. */
#ifndef GW_TOOLS_COMMANDS_H
#define GW_TOOLS_COMMANDS_H

enum { GW_EXIT_OK = 0, GW_EXIT_FAILED = 1, GW_EXIT_USAGE = 2 };

int gw_cmd_run(int argc, char **argv);
int gw_cmd_server(int argc, char **argv);
int gw_cmd_coordinator(int argc, char **argv);
int gw_cmd_status(int argc, char **argv);
int gw_cmd_scale(int argc, char **argv);
int gw_cmd_doctor(int argc, char **argv);
int gw_cmd_settings(int argc, char **argv);

int gw_cmd_checkpoint_save(int argc, char **argv);
int gw_cmd_checkpoint_inspect(int argc, char **argv);
int gw_cmd_checkpoint_verify(int argc, char **argv);
int gw_cmd_checkpoint_export(int argc, char **argv);

int gw_cmd_token_issue(int argc, char **argv);
int gw_cmd_token_withdraw(int argc, char **argv);

int gw_cmd_perf_step(int argc, char **argv);
int gw_cmd_perf_fabric(int argc, char **argv); /* push_bw, pull_bw, push_lat and pull_lat */
int gw_cmd_perf_kernels(int argc, char **argv);
int gw_cmd_perf_recovery(int argc, char **argv);

#endif
