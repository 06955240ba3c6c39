#include "boot/rendezvous_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"

#define MAGIC "distspawn-rendezvous-1"

static bool is_special(const char *path)
{
    struct stat status;

    return stat(path, &status) == 0 && !S_ISREG(status.st_mode);
}

int rendezvous_file_format(char text[RENDEZVOUS_FILE_MAX], int port, char secret[SECRET_MAX])
{
    char hosts[ADDRESSES_MAX][HOST_MAX];
    int rc = secret_create(secret);

    if (rc < 0)
        return rc;
    text_format(text, RENDEZVOUS_FILE_MAX, MAGIC " %d %s", port, secret);
    for (int i = 0, count = network_list_addresses(hosts); i < count; i++)
        text_append(text, RENDEZVOUS_FILE_MAX, " %s", hosts[i]);
    return 0;
}

int rendezvous_file_write(const char *path, int port, char secret[SECRET_MAX])
{
    char text[RENDEZVOUS_FILE_MAX], temporary[PATH_MAX];
    int rc = rendezvous_file_format(text, port, secret);

    if (rc < 0)
        return rc;
    if (is_special(path))
        return error_set(EINVAL, "the rendezvous %s is not a regular file", path);
    if (!limits_allow_file(strlen(text) + 1))
        return error_set(EFBIG,
                         "the rendezvous file %s would exceed the limit on file size; raise "
                         "ulimit -f",
                         path);
    text_format(temporary, sizeof temporary, "%s.XXXXXX", path);

    int fd = mkostemp(temporary, O_CLOEXEC);
    if (fd < 0)
        return error_errno("cannot write the rendezvous file %s", path);
    bool written = dprintf(fd, "%s\n", text) > 0;
    if (close(fd) < 0 || !written || rename(temporary, path) < 0) {
        rc = error_errno("cannot write the rendezvous file %s", path);
        unlink(temporary);
    }
    return rc;
}

bool rendezvous_file_parse(struct rendezvous_file *file, char *text)
{
    char *rest = text_trim(text);

    file->host_count = 0;
    if (strcmp(strsep(&rest, " "), MAGIC) != 0 ||
        !text_to_int(strsep(&rest, " "), 1, 65535, &file->port) || !rest ||
        !text_copy(file->secret, SECRET_MAX, strsep(&rest, " ")))
        return false;
    while (rest && file->host_count < ADDRESSES_MAX)
        text_copy(file->hosts[file->host_count++], HOST_MAX, strsep(&rest, " "));
    return file->host_count > 0;
}

int rendezvous_file_read(struct rendezvous_file *file, const char *path)
{
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    char text[RENDEZVOUS_FILE_MAX] = "";
    struct stat status;

    if (fd < 0)
        return error_errno("cannot open %s", path);

    /* In a shared directory, another user's file could lead us to a false rank 0. */
    bool is_ours = fstat(fd, &status) == 0 && status.st_uid == geteuid();
    bool is_read = is_ours && read(fd, text, sizeof text - 1) > 0;
    close(fd);
    if (!is_read || !rendezvous_file_parse(file, text))
        return error_set(EINVAL, "%s is not a rendezvous file of this user's", path);
    return 0;
}

void rendezvous_file_remove(const char *path, const char *secret)
{
    struct rendezvous_file file;
    char message[ERROR_MAX];

    text_copy(message, sizeof message, error_text());
    if (rendezvous_file_read(&file, path) == 0 && strcmp(file.secret, secret) == 0)
        unlink(path);
    error_format("%s", message);
}
