#include "common/proto/data_path.h"

void gw_code_data_path(gw_codec *codec, gw_data_path *path)
{
    gw_code_text(codec, &path->device);
    for (size_t i = 0; i < GW_MAX_PATH_NAMES; i++)
        gw_code_text(codec, &path->names[i]);
    gw_code_text(codec, &path->reason);
}

gw_words gw_data_path_text(const gw_data_path *path)
{
    gw_words words = {""};
    for (size_t i = 0; i < GW_MAX_PATH_NAMES; i++)
        if (path->names[i] && *path->names[i])
            gw_append(words.text, sizeof words.text, "%s%s", *words.text ? " and " : "",
                      path->names[i]);
    return words;
}
