-- Edits the project of test_server_neovim.py as a user would. A failed step ends Neovim with status 1.

local function wait_for(what, condition)
  assert(vim.wait(60000, condition, 20), "timed out waiting for " .. what)
end

local function codes(buffer)
  local found = vim.tbl_map(function(each) return each.code end, vim.diagnostic.get(buffer))
  table.sort(found)
  return table.concat(found, " ")
end

local function expect(buffer, wanted)
  wait_for("the diagnostics '" .. wanted .. "'", function() return codes(buffer) == wanted end)
end

vim.cmd.edit("data/collate.py")
local collate = vim.api.nvim_get_current_buf()
expect(collate, "TMP202")
local shown = vim.diagnostic.get(collate)[1]
local marked = vim.api.nvim_buf_get_text(collate, shown.lnum, shown.col, shown.end_lnum, shown.end_col, {})
assert(marked[1] == "lambda batch: batch", marked[1])

vim.api.nvim_win_set_cursor(0, { shown.lnum + 1, shown.col })
vim.lsp.buf.hover()
wait_for("the hover", function() return vim.b.lsp_floating_preview ~= nil end)
local page = vim.api.nvim_win_get_buf(vim.b.lsp_floating_preview)
assert(vim.api.nvim_buf_get_lines(page, 0, 1, true)[1] == "# TMP202 lambda-crosses-process")

-- An edit in one file clears the finding in the other, and undoing it brings the finding back.
vim.cmd.edit("train.py")
vim.cmd("%substitute/num_workers=2/num_workers=0/")
expect(collate, "")
vim.cmd.undo()
expect(collate, "TMP202")

vim.cmd.buffer(collate)
vim.api.nvim_buf_set_lines(collate, 0, 0, true, { "size = max(1," })
expect(collate, "TMP001 TMP202")
vim.api.nvim_buf_set_lines(collate, 0, 1, true, {})
expect(collate, "TMP202")

vim.api.nvim_win_set_cursor(0, { shown.lnum + 1, shown.col })
vim.lsp.buf.code_action({ apply = true, filter = function(action) return action.title:find("noqa") end })
expect(collate, "")
vim.cmd([[%substitute/  # noqa: TMP202//]])
expect(collate, "TMP202")

vim.api.nvim_win_set_cursor(0, { shown.lnum + 1, shown.col })
vim.cmd("let &undolevels = &undolevels") -- so that undo takes back only the fix
vim.lsp.buf.code_action({ apply = true, filter = function(action) return action.isPreferred end })
expect(collate, "")
vim.cmd.undo()
expect(collate, "TMP202")

vim.cmd.write()
expect(collate, "")
