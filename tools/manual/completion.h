/* Shell completion, printed from the table of commands. */
#ifndef GW_TOOLS_MANUAL_COMPLETION_H
#define GW_TOOLS_MANUAL_COMPLETION_H

#include <stdio.h>

/*
 * Copies `script`, which is completion.bash or completion.zsh, and replaces its line "@WORDS@" with
 * rows of CONTEXT|WORD|CHOICES|DESCRIPTION. A row says that WORD may follow the command CONTEXT,
 * and that one of CHOICES may follow WORD.
 */
void gw_manual_completion(FILE *out, FILE *script);

#endif
