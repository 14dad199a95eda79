#include "server/checkpoint/model_files.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "server/checkpoint/json.h"
#include "server/checkpoint/safetensors_read.h"

/* ---- Folders ---- */

/*
 * The first two are in the order in which transformers looks. The next two cover adapters,
 * diffusers and variants such as model.fp16.safetensors. The last are found only so that the error
 * can say what they are.
 */
static const char *const patterns[] = {
    "model.safetensors",   "model.safetensors.index.json", "*model.safetensors.index*.json",
    "*model*.safetensors", "pytorch_model.bin.index.json", "*_model.bin"};

static gw_status choose(const char *folder, struct dirent *const *names, int count,
                        const char *pattern, const char **chosen, gw_error *err)
{
    for (int i = 0; i < count; i++) {
        if (fnmatch(pattern, names[i]->d_name, FNM_PERIOD) != 0)
            continue;
        if (*chosen)
            return gw_fail(err, GW_ERR_STORAGE,
                           "%s has both %s and %s; name the model's file, or its index if it is "
                           "sharded",
                           folder, gw_shown(*chosen).text, gw_shown(names[i]->d_name).text);
        *chosen = names[i]->d_name;
    }
    return GW_OK;
}

gw_status gw_model_locate(const char *folder, char out[PATH_MAX], bool *found, gw_error *err)
{
    struct dirent **names;
    int count = scandir(folder, &names, NULL, alphasort);
    if (count < 0)
        return gw_io_failed(err, "list", folder, errno);
    const char *chosen = NULL;
    gw_status status = GW_OK;
    for (size_t i = 0; i < GW_LENGTH(patterns) && !chosen; i++)
        status = choose(folder, names, count, patterns[i], &chosen, err);
    *found = chosen;
    if (status == GW_OK && chosen)
        status = gw_path_join(folder, chosen, out, err);
    while (count--)
        free(names[count]);
    free(names);
    return status;
}

/* ---- One file ---- */

/* A zip archive whose first member is data.pkl or, before PyTorch 1.6, a pickled magic number. */
static bool is_torch_save(const gw_file *file)
{
    static const char magic[] = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
    char start[512] = "";
    gw_error ignored;
    gw_file_read(file, 0, start, GW_MIN(sizeof start, (size_t)file->stat.st_size), &ignored);
    if (memcmp(start, "PK\3\4", 4) == 0)
        return memmem(start, sizeof start, "/data.pkl", strlen("/data.pkl"));
    return start[0] == '\x80' && memmem(start, sizeof start, magic, strlen(magic));
}

static gw_status read_header(gw_model_file *own, gw_error *err)
{
    gw_file file;
    if (gw_file_open(&file, own->path, err))
        return err->status;
    own->checked = file.stat;
    gw_status status = gw_st_read(&file, &own->header, err);
    if (status != GW_OK && is_torch_save(&file))
        gw_error_set(err, status,
                     "%s was written by torch.save, which only Python can read; convert it with "
                     "safetensors.torch.save_model(model, 'model.safetensors') or "
                     "model.save_pretrained(folder), and name the result",
                     own->path);
    gw_file_close(&file);
    if (status == GW_OK && own->header.is_part)
        return gw_fail(err, GW_ERR_STORAGE,
                       "%s is one engine's part of a checkpoint; name its directory instead",
                       own->path);
    return status;
}

/* Reads the file's header unless that has been done. NULL on failure. */
static const gw_model_file *add_file(gw_ckpt *ckpt, const char *path, gw_error *err)
{
    for (size_t i = ckpt->file_count; i--;)
        if (strcmp(ckpt->files[i].path, path) == 0)
            return &ckpt->files[i];
    gw_model_file *files = gw_list_grow(ckpt->files, ckpt->file_count, sizeof *files);
    ckpt->files = files ? files : ckpt->files;
    char *copy = files ? strdup(path) : NULL;
    if (!copy) {
        gw_io_failed(err, "read", path, ENOMEM);
        return NULL;
    }
    gw_model_file *file = &files[ckpt->file_count++];
    *file = (gw_model_file){.path = copy};
    return read_header(file, err) ? NULL : file;
}

/* ---- An index of shards: {"weight_map": {TENSOR: FILE, ...}, ...} ---- */

typedef struct shard_index {
    gw_ckpt *ckpt;
    char folder[PATH_MAX];
    bool explained; /* the failure is not one of syntax, and has its whole message */
} shard_index;

/* A shard may be a symbolic link, as in a Hugging Face cache, but its name stays in the folder. */
static gw_status add_shard(shard_index *index, const char *tensor, const char *name, gw_error *err)
{
    char path[PATH_MAX];
    if (strchr(name, '/') || strcmp(name, "..") == 0 || strcmp(name, gw_shown(name).text) != 0)
        return gw_fail(err, GW_ERR_STORAGE,
                       "%s names the shard '%s'; an index may only name files that lie beside it",
                       index->ckpt->path, gw_shown(name).text);
    const gw_model_file *shard =
        gw_path_join(index->folder, name, path, err) ? NULL : add_file(index->ckpt, path, err);
    if (!shard)
        return err->status;
    if (!gw_st_find(&shard->header, tensor))
        return gw_io_damaged(err, index->ckpt->path, "it puts '%s' in %s, which does not have it",
                             gw_shown(tensor).text, name);
    return GW_OK;
}

static gw_status visit_tensor(void *context, const char *key, gw_json *json, gw_error *err)
{
    shard_index *index = context;
    json_t *name;
    if (gw_json_string(json, &name, err))
        return err->status;
    gw_status status = add_shard(index, key, json_string_value(name), err);
    index->explained = status != GW_OK;
    json_decref(name);
    return status;
}

static gw_status visit_member(void *context, const char *key, gw_json *json, gw_error *err)
{
    if (strcmp(key, "weight_map") == 0)
        return gw_json_object(json, visit_tensor, context, err);
    json_t *ignored;
    gw_status status = gw_json_value(json, &ignored, err);
    json_decref(ignored);
    return status;
}

static gw_status parse_index(gw_ckpt *ckpt, gw_json json, gw_error *err)
{
    shard_index index = {.ckpt = ckpt};
    gw_path_parent(ckpt->path, index.folder);
    if (gw_json_object(&json, visit_member, &index, err) || gw_json_end(&json, err))
        return index.explained ? err->status : gw_io_damaged(err, ckpt->path, "%s", err->text);
    if (!ckpt->file_count)
        return gw_fail(err, GW_ERR_STORAGE,
                       "%s is not an index of shards, since it has no weight_map; name the folder "
                       "that it is in",
                       ckpt->path);
    return GW_OK;
}

static gw_status read_index(gw_ckpt *ckpt, gw_error *err)
{
    gw_file file;
    if (gw_file_open(&file, ckpt->path, err))
        return err->status;
    size_t bytes = GW_MIN((size_t)file.stat.st_size, (size_t)GW_ST_MAX_HEADER);
    char *text = malloc(bytes + 1);
    gw_status status = text ? gw_file_read(&file, 0, text, bytes, err)
                            : gw_io_failed(err, "read", ckpt->path, ENOMEM);
    gw_file_close(&file);
    if (status == GW_OK)
        status = parse_index(ckpt, (gw_json){.text = text, .size = bytes}, err);
    free(text);
    return status;
}

gw_status gw_model_read_headers(gw_ckpt *ckpt, gw_error *err)
{
    if (fnmatch("*.json", ckpt->path, 0) == 0)
        return read_index(ckpt, err);
    return add_file(ckpt, ckpt->path, err) ? GW_OK : err->status;
}
