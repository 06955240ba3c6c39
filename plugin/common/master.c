#include "common/master.h"

#include <errno.h>
#include <string.h>

#include "base/text.h"

#define ERROR_MARK '!'

void master_format(char text[MASTER_TEXT_MAX], const struct master *master)
{
    text_format(text, MASTER_TEXT_MAX, "%s,%s,%d,%d,%d", master->host, master->neighbour,
                master->ports[PORT_MASTER], master->ports[PORT_LIBRARY], master->reserved);
}

void master_format_error(char text[MASTER_TEXT_MAX])
{
    text_format(text, MASTER_TEXT_MAX, "%c%s", ERROR_MARK, error_text());
}

static bool take_host(char host[HOST_MAX], char **rest)
{
    return *rest && text_copy(host, HOST_MAX, strsep(rest, ","));
}

int master_parse(struct master *master, const char *text)
{
    char copy[MASTER_TEXT_MAX], *rest = copy;

    if (*text == ERROR_MARK)
        return error_set(EINVAL, "%s", text + 1);
    if (text_copy(copy, sizeof copy, text) && take_host(master->host, &rest) &&
        take_host(master->neighbour, &rest) &&
        text_to_int(strsep(&rest, ","), 1, 65535, &master->ports[PORT_MASTER]) &&
        text_to_int(strsep(&rest, ","), 1, 65535, &master->ports[PORT_LIBRARY]) &&
        text_to_int(rest, 0, 1, &master->reserved))
        return 0;
    return error_set(EPROTO, "srun and this node have different versions of distspawn; install "
                             "the same on both");
}
