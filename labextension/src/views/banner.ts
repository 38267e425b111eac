import { NotebookPanel } from '@jupyterlab/notebook';
import { Widget } from '@lumino/widgets';

import { Notice } from '../kernel/protocol';
import { DeviceModel } from '../model';
import { goTo } from '../navigation';
import { canRecover } from '../work';
import { button, element } from './dom';
import { errorIcon, glyph, noticeIcon, recoverIcon } from './icons';

const LARGEST_SHARE = 0.4; // of the panel's height
const PRIMARY = 'devwidget-button devwidget-mod-primary';

/** The notices, what has come of a switch, and an offer to recover, above one view of a notebook. */
export class Banner extends Widget {
  private readonly _list = element('div', '');
  private readonly _observer = new ResizeObserver(() => requestAnimationFrame(() => this._fit()));
  /** It moves between the error's row and the offer's own. */
  private readonly _recover = button('Recover', () => this._model.link.move({ action: 'recover' }), PRIMARY);
  private _rows = new Map<string, HTMLElement>();

  constructor(
    private readonly _panel: NotebookPanel,
    private readonly _model: DeviceModel,
  ) {
    super();
    this.addClass('devwidget-banner');
    this.node.append(this._list);
    this._observer.observe(this._list);
    _model.changed.connect(this._draw, this);
    this._draw();
  }

  override dispose(): void {
    this._observer.disconnect();
    super.dispose();
  }

  private _draw(): void {
    const { link, options } = this._model;
    const { state, error } = link;
    const wanted = new Map<string, () => HTMLElement>();
    const { recovery, caveats } = state ?? {};
    const errorHasOffer = Boolean(recovery && error?.includes(recovery));
    if (error) {
      wanted.set(`error ${errorHasOffer} ${error}`, () => this._errorRow(error, errorHasOffer, state?.retry));
    }
    if (caveats) {
      wanted.set(`caveats ${caveats}`, () => this._caveatsRow(caveats));
    }
    if (recovery && !errorHasOffer) {
      wanted.set(`recovery ${recovery}`, () => this._recoveryRow(recovery));
    }
    for (const notice of state && options.showNotices ? state.notices : []) {
      const canApply = notice.setting in state!.status.pending && !notice.is_dead_end;
      wanted.set(`notice ${notice.id} ${canApply}`, () => this._noticeRow(notice, canApply));
    }

    // Rows that stay are left alone, so that they keep the focus and are not announced again.
    const hadFocus = this.node.contains(document.activeElement);
    for (const [key, row] of this._rows) {
      if (!wanted.has(key)) {
        row.remove();
        this._rows.delete(key);
      }
    }
    for (const [key, make] of wanted) {
      if (!this._rows.has(key)) {
        const row = make();
        this._rows.set(key, row);
        // The outcome of a click must not land out of sight, below a screenful of notices.
        this._list[key.startsWith('notice') ? 'append' : 'prepend'](row);
      }
    }
    if (hadFocus && !this.node.contains(document.activeElement)) {
      this._panel.content.activate();
    }
    this._recover.disabled = !canRecover(link);
  }

  private _errorRow(error: string, hasOffer: boolean, retry?: string | null): HTMLElement {
    const { link } = this._model;
    return alert('devwidget-mod-error', glyph(errorIcon), element('div', 'devwidget-alert-text', error), [
      retry ? button(retry, () => link.move({ action: 'retry' }), PRIMARY) : null,
      hasOffer && this._recover,
      button('Dismiss', () => link.dismissError()),
    ]);
  }

  private _caveatsRow(caveats: string): HTMLElement {
    const dismiss = button('Dismiss', () => this._model.link.send({ action: 'dismiss_caveats' }));
    return alert('', glyph(noticeIcon), titled('Not everything is as it was', caveats), [dismiss]);
  }

  private _recoveryRow(offer: string): HTMLElement {
    const text = titled('Earlier work', offer);
    const dismiss = button('Dismiss', () => this._model.link.send({ action: 'dismiss_recovery' }));
    return alert('devwidget-mod-offer', glyph(recoverIcon), text, [this._recover, dismiss]);
  }

  private _noticeRow(notice: Notice, canApply: boolean): HTMLElement {
    const { link } = this._model;
    const { title, message, advice, cure } = notice;
    const text = titled(title, `${message}\n${advice}`);
    const apply = () => link.move({ action: 'apply' });
    return alert('', glyph(noticeIcon), text, [
      canApply && button('Apply and keep variables', apply, PRIMARY),
      cure && button(cure.label, () => link.choose(cure.spec), PRIMARY),
      notice.frozen_by && button('Go to the cell that froze it', () => goTo(this._panel, notice)),
      button('Dismiss', () => link.send({ action: 'dismiss', id: notice.id })),
    ]);
  }

  /** The header's layout goes by min-height alone, and ignores the content. */
  private _fit(): void {
    if (!this.isDisposed && this._panel.isVisible) {
      const limit = this._panel.node.clientHeight * LARGEST_SHARE;
      this.node.style.minHeight = `${Math.ceil(Math.min(this._list.getBoundingClientRect().height, limit))}px`;
      this._panel.contentHeader.fit();
    }
  }
}

function titled(title: string, text: string): HTMLElement {
  return element('div', 'devwidget-alert-text', element('strong', '', `${title}.`), ` ${text}`);
}

function alert(
  modifier: string,
  icon: HTMLElement,
  text: HTMLElement,
  buttons: (HTMLElement | false | null | undefined)[],
): HTMLElement {
  const body = element('div', 'devwidget-alert-body', text, element('div', 'devwidget-actions', ...buttons));
  const row = element('div', `devwidget-alert ${modifier}`, icon, body);
  row.setAttribute('role', 'alert');
  return row;
}
